#!lua flags=allow-oom
-- Write the server's time into a field of a hash. With 'renew', only if the field is still there.

local hash, field, mode = KEYS[1], ARGV[1], ARGV[2]
if mode == 'set' or redis.call('HEXISTS', hash, field) == 1 then
  redis.call('HSET', hash, field, digits(microseconds()))
end
