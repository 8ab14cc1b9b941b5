#!lua flags=allow-oom
-- Move the first rejects of format 1's list, unless another process has moved them.
--include reject_log

local args, key = named()
if redis.call('LLEN', key.rejects) ~= tonumber(args.length) then return end
redis.call('LTRIM', key.rejects, #args.rejects, -1)
add_rejects(key, args.rejects, tonumber(args.byte_limit))
