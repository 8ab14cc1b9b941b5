#!lua flags=allow-oom
-- Compare a shard's totals with its rows' counts; with ARGV[1] = 1, also correct them.

local state, totals = KEYS[1], {ratings = 0, users = 0, items = 0}
for at, side in ipairs({'users', 'items'}) do
  for _, counted in ipairs(redis.call('HVALS', KEYS[at + 1])) do
    local count = int64(counted, 9)
    totals[side] = totals[side] + math.min(count, 1)
    if side == 'users' then totals.ratings = totals.ratings + count end
  end
end

local wrong = {}
for name, total in pairs(totals) do
  if tonumber(redis.call('HGET', state, name) or 0) ~= total then
    wrong[#wrong + 1] = name
    if ARGV[1] == '1' then redis.call('HSET', state, name, digits(total)) end
  end
end
return wrong
