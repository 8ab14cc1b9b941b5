#!lua flags=allow-oom
-- Compare and set fields of a hash, given as field, old value, new value. Counts those that held neither.

local missed = 0
for at = 1, #ARGV, 3 do
  local field, old, new = unpack(ARGV, at, at + 2)
  local current = redis.call('HGET', KEYS[1], field) or ''
  if current ~= old then
    if current ~= new then missed = missed + 1 end
  elseif new == '' then
    redis.call('HDEL', KEYS[1], field)
  else
    redis.call('HSET', KEYS[1], field, new)
  end
end
return missed
