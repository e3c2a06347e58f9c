"""A caller of Placement's API, ours or the original."""

from uuid import uuid4

import requests


class Api:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http = requests.Session()
        self.http.trust_env = False

    def call(self, method, path, body=None, *, data=None, headers=None):
        usual = {"X-Auth-Token": self.token, "OpenStack-API-Version": "placement 1.39"}
        usual |= {"Accept": "application/json"} | ({"Content-Type": "application/json"} if data else {})
        return self.http.request(
            method, self.url + path, json=body, data=data, headers=usual | (headers or {}), timeout=60
        )

    def ok(self, method, path, body=None):
        response = self.call(method, path, body)
        assert response.ok, response.text
        return response.json() if response.content else None

    def get(self, path):
        return self.ok("GET", path)

    def uuid_of(self, name):
        return next(
            (p["uuid"] for p in self.get(f"/resource_providers?name={name}")["resource_providers"]), None
        )

    def provider(self, name, **totals):
        uuid = self.ok("POST", "/resource_providers", {"name": name})["uuid"]
        inventories = {resource_class: {"total": total} for resource_class, total in totals.items()}
        body = {"resource_provider_generation": 0, "inventories": inventories}
        self.ok("PUT", f"/resource_providers/{uuid}/inventories", body)
        return uuid

    def claim(self, provider, consumer=None, generation=None, **resources):
        return self.call(
            "PUT", f"/allocations/{consumer or uuid4()}", claim(provider, generation, **resources)
        )

    def used(self, provider):
        return self.get(f"/resource_providers/{provider}/usages")["usages"]


def claim(provider, generation=None, **resources):
    return {
        "allocations": {provider: {"resources": resources}} if resources else {},
        "consumer_generation": generation,
        "project_id": "project",
        "user_id": "user",
        "consumer_type": "INSTANCE",
    }


def error_of(response):
    (error,) = response.json()["errors"]
    assert error["status"] == response.status_code
    assert {"title", "detail", "request_id"} <= error.keys()
    return error["status"], error["code"].removeprefix("placement.")
