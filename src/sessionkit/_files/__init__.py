"""A session's files: blobs in the backend, and its workspace on this machine."""
