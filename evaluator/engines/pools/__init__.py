"""Where engines run: in this process, or in Ray actors."""
