-- Deletes `key` if its value starts with `token`, and returns 1. Returns 0 if it is absent, and
-- {-1, 0, ''} if it has another owner.
local key, token, is_followed_by_wait = KEYS[1], ARGV[1], ARGV[2]
local value = redis.call('GET', key)
if value == token or value and value:sub(1, #token) == token then return redis.call('DEL', key) end
if value then return {-1, 0, ''} end

-- WAIT covers only this connection's writes. These make it cover an earlier attempt's DEL.
if is_followed_by_wait and redis.pcall('SET', key, token, 'PX', 1).ok then redis.call('DEL', key) end
return 0
