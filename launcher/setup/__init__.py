"""From a user's settings to data, a task and a folder of homes."""
