# Both services read the .hcl and .json files here, and then those in server/ or agent/.
# Every key is in /usr/share/doc/trimtab/configuration.md.

# datacenter = "dc1"
# log_level  = "INFO"
