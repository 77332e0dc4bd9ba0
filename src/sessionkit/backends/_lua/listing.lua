local index, rows, page = recency_index(request.owner), {}, {}
local keys = pick("ZREVRANGE", index, call("ZCARD", index), request.offset + request.limit, function(key)
  rows[key] = get(key)
  return rows[key] and not is_expired(rows[key])
end)
for place = request.offset + 1, #keys do
  local row = rows[keys[place]]
  page[#page + 1] = { row.key, row.created_at, row.last_active, row.turn_count }
end
return page
