#!lua flags=allow-oom
-- Under the lease, set control fields and record a generation. Returns the live and previous ones.

local control, records = unpack(KEYS)
if redis.call('HGET', control, 'lease') ~= argument() then return nil end
write_all('HSET', control, section())
write_all('HSET', records, section())
return redis.call('HMGET', control, 'live', 'previous')
