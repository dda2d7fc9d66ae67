"""Errors that a user can act on. Each message gives the cause and, where there is one, the cure."""

STATUSES = {
    "not_an_image": 400,
    "damaged_image": 400,
    "unreadable_file": 400,
    "bad_request": 400,
    "repeated_field": 400,
    "unauthorized": 401,
    "too_many_pixels": 413,
    "too_many_images": 413,
    "non_finite_energy": 422,
    "internal_error": 500,
    "shutting_down": 503,
}

INSTALL_TRAINING = "In the checkout of ood-guard, run pip install '.[train]'."


class GuardError(Exception):
    """A fault in the input or the set-up, shown without a traceback."""


class ImageError(GuardError):
    """One image, or one request, cannot be judged. Others are not affected."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.status = STATUSES[code]

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, object]:
        return {"error": {"code": self.code, "message": self.message}}


def one_line(error: Exception) -> str:
    """Another library's message, to quote in one of ours."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
