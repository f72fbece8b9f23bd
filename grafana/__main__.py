from pathlib import Path

from grafana.render import rendered

folder = Path(__file__).with_name("dashboards")
folder.mkdir(exist_ok=True)
for name, text in rendered().items():
    (folder / name).write_text(text)
    print(folder / name)
