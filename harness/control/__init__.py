"""What a person orders: a stop, higher limits, a review, a fork or a rewind. Nothing here executes a step."""
