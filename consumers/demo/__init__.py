"""The tour behind `substrate demo`: real commands in real processes, with a script in place of the model."""
