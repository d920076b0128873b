-- Sets `key` to `new_value` for `ttl_ms` if its value starts with `token`, and returns 1. An absent
-- key is written only with `accepts_absent`, and otherwise returns 0. A key with another owner
-- returns {-1, 0, value}, where a value longer than `max_length` is omitted.
local key, token, new_value, ttl_ms = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local accepts_absent, max_length = ARGV[4] == '1', tonumber(ARGV[5])
local value = redis.call('GET', key)
if value == new_value then return redis.call('PEXPIRE', key, ttl_ms) end
if value and value ~= token and value:sub(1, #token) ~= token then
  return {-1, 0, #value <= max_length and value or ''}
end
if not value and not accepts_absent then return 0 end

local reply = redis.pcall('SET', key, new_value, 'PX', ttl_ms)
if reply.ok then return 1 end
-- At maxmemory, Redis accepts SET from a script that has already written. A small value uses that,
-- so that a repeat can tell that the call has finished.
if not value or #new_value > max_length then return reply end
redis.call('PEXPIRE', key, ttl_ms)
redis.call('SET', key, new_value, 'PX', ttl_ms)
return 1
