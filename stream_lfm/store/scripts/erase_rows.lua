#!lua flags=allow-oom
-- Remove the counts of users or items, and their factors from each hash among the further keys.

local args, key = named()
local fields, counts, is_user = pieces(args.fields, 8), key['counts:' .. args.side], args.side == 'user'

for _, counted in ipairs(read_all('HMGET', counts, fields)) do
  if counted and int64(counted, 9) > 0 then
    redis.call('HINCRBY', key.state, args.side .. 's', -1)
    if is_user then redis.call('HINCRBY', key.state, 'ratings', digits(-int64(counted, 9))) end
  end
end
write_all('HDEL', counts, fields)
if is_user then write_all('ZREM', key.active, fields) end
for at = args.named_keys + 1, #KEYS do write_all('HDEL', KEYS[at], fields) end
redis.call('HINCRBY', key.state, 'edits', 1)
