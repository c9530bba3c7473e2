"""The state of one running server: its models, images, caches and worker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from explorer.models.inference.devices import CPU, select_device
from explorer.server.api_clients import ApiClients
from explorer.server.decoding import Decoder
from explorer.server.image_store import ImageStore
from explorer.server.jobs import Job, JobRunner
from explorer.server.registry import ModelRegistry, Sources
from explorer.server.scene_cache import SceneCache
from explorer.threads import start_load_monitor


class Services:
    def __init__(self, device: str | None = None, extra_models: Sources = ()) -> None:
        selected_device = select_device(device)
        self.models = ModelRegistry(selected_device, extra_models)
        start_load_monitor()
        self.jobs, self.decoder = JobRunner(), Decoder()
        self.images, self.scenes = ImageStore(), SceneCache(self.jobs)
        self.api_clients = ApiClients()
        self.public_url: str | None = None  # Set after launch, if other computers can connect.
        self.resources = self.models.create_resources(self.images.get_image)
        if selected_device != CPU:  # The header must not name a GPU that fails its check.
            with ThreadPoolExecutor(1) as executor:  # The caller may have a running event loop.
                loading = self.jobs.run_job(Job(lambda: map(self.models.get_model, ["photo"])))
                executor.submit(asyncio.run, loading).result()

    @property
    def device_label(self) -> str:
        return self.models.device_label

    def close(self) -> None:
        self.jobs.close()
        self.decoder.close()
