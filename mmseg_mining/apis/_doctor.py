"""`doctor`, which must load when nothing else does."""

from mmseg_mining.installation import Diagnosis, diagnose


def doctor() -> Diagnosis:
    """Say what is installed, what runs where, and how to repair what is broken.

    Returns:
        The versions, the devices, and each problem with the command that repairs it.

    Example:
        >>> [problem.repair for problem in doctor().problems]
    """
    return diagnose()
