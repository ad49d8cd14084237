"""The role `work`, for pyinfra."""

import json
from pathlib import Path

from pyinfra.operations import apt, files, systemd

work = json.loads(Path("group_vars/all.json").read_text())
roots = {"user": "root", "group": "root"}

for folder in work["work_folders"]:
    files.directory(f"/srv/work/{folder}", mode="750", **roots)
for file in work["work_files"]:
    files.template(
        "roles/work/templates/app.conf.j2",
        f"/srv/work/{file}.conf",
        mode="640",
        jinja_env_kwargs={"trim_blocks": True},
        item=file,
        **roots,
    )
apt.packages(packages=work["work_packages"])
for service in work["work_services"]:
    systemd.service(service, running=True, enabled=True)
