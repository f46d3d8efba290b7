"""The exit statuses of the command."""

SUCCESS, THRESHOLD_EXCEEDED, ERROR, INTERRUPTED = 0, 1, 2, 130
