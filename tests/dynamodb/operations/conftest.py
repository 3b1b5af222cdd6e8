import pytest


@pytest.fixture(autouse=True)
def _checked(responses_fit_the_service_model):
    """Every response in this folder is checked."""
