-- Sets `key` to `token` for `ttl_ms` if it is absent, and returns OK. Returns 1 if it already has
-- `token`, and otherwise {remaining TTL, value length, value}. A value longer than `max_length` is
-- omitted. With an empty `token` it only reads, and returns 0 for an absent key.
local key, token, ttl_ms, max_length, is_followed_by_wait = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local remaining_ms = redis.call('PTTL', key)
if remaining_ms == -2 then
  return token ~= '' and redis.pcall('SET', key, token, 'NX', 'PX', ttl_ms) or 0
end

-- pcall keeps the error code, such as WRONGTYPE, which Redis 6 would wrap in ERR.
local value = redis.pcall('GETRANGE', key, '0', max_length)
if value.err then return value end
local length = #value
if length > tonumber(max_length) then length, value = redis.call('STRLEN', key), '' end

-- WAIT covers only this connection's writes. This no-op write makes it cover the observed value.
if is_followed_by_wait and remaining_ms > 0 then redis.call('PEXPIRE', key, remaining_ms) end
-- A delayed duplicate of a claim must not restart the TTL.
if token ~= '' and value == token then return 1 end
return {remaining_ms, length, value}
