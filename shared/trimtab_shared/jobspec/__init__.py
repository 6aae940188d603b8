"""From a job file, or from what a client sends, to a validated `Job`.

    file --read_job--> document (Nomad's JSON) --load_job--> Job, warnings

`schema` lists every key once, for both steps. `read_job` evaluates HCL and raises `HclError`.
`load_job` cleans a document, applies the defaults, checks the `rules` and raises `JobError`.
"""

from trimtab_shared.jobspec.diff import diff_jobs
from trimtab_shared.jobspec.file import JobFile, read_job
from trimtab_shared.jobspec.load import Checked, JobError, load_job

__all__ = ["Checked", "JobError", "JobFile", "diff_jobs", "load_job", "read_job"]
