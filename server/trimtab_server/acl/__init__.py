"""The language of ACL policies, and what a set of them allows. No input or output."""
