"""A session's files: blobs and documents in the backend, and its workspace on this machine."""
