begin_writing()
local row = find_for_writing(request.key) or insert(request.key)
add_turn(row, ARGV[FIRST_PAYLOAD])
settle(row)
return { removed, row.turn_count }
