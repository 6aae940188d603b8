"""The reasons for refusing a request. Nothing has changed when one of these is raised."""


class Refused(Exception):
    status = 400


class Forbidden(Refused):
    status = 403


class NotFound(Refused):
    status = 404


class Conflict(Refused):
    status = 409


class Unavailable(Refused):
    status = 503
