#!lua flags=allow-oom
-- Remove the rejects that have these numbers or users. Returns 1 if it stopped early, to let others in.
--include reject_log

local args, key = named()
local left = tonumber(args.most)

local function remove(number)
  local entry = redis.call('ZRANGEBYSCORE', key['rejects:log'], digits(number), digits(number))[1]
  if entry then
    remove_reject(key, entry)
    redis.call('HINCRBY', key.state, 'rejected', -1)
  end
end

for _, number in ipairs(pieces(args.numbers, 8)) do remove(int64(number)) end
for _, user in ipairs(pieces(args.users, 8)) do
  local from, to = '[' .. user, '[' .. user .. string.rep('\255', 8)
  for _, member in ipairs(redis.call('ZRANGEBYLEX', key['rejects:users'], from, to, 'LIMIT', 0, left)) do
    remove(int64(member, 9))
    redis.call('ZREM', key['rejects:users'], member)
    left = left - 1
  end
  if left == 0 then return 1 end
end
return 0
