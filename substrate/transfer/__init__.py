"""Moving data between files and a store, through the `Store` interface alone and in flat memory."""
