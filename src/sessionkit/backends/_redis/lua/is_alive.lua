local lease = KEYS[6]
return call("EXISTS", lease)
