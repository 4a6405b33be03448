"""One module for each command. Its ``run(args)`` returns an `Answer` or None."""
