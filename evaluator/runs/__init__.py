"""The one runner, the folder that it fills, and the reader of such folders. Nothing here knows any command."""
