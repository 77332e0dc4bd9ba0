-- The origin, the recorded bounds, and which of `request.uids` are still stored.
local stored = {}
for _, uid in ipairs(request.uids) do
  local clears = call("HGET", prefix .. "uids", uid)
  if clears then stored[#stored + 1] = { uid, clears } end
end
return { origin, call("HGET", meta, "bounds"), stored }
