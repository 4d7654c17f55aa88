from typing import Any

from svmfast._core.smo.remote import RemoteStore

class DeviceStore(RemoteStore):
    def upload_variables(
        self, rows: Any, values: Any, groups: list[slice], itemsize: int
    ) -> Any: ...
