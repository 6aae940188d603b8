"""Records in the form of Nomad's JSON. These functions only read."""
