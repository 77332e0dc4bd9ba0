begin_writing()
return { removed, remove_all(expired(request.owner, request.limit), "expired") }
