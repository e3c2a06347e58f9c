"""Seeded random calls. They look at the original's state, so that most succeed and some just fail."""

import random
from uuid import UUID

SHARES = "MISC_SHARES_VIA_AGGREGATE"
CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB", "CUSTOM_SEAT")
TRAITS = ("HW_CPU_X86_AVX", "STORAGE_DISK_SSD", "CUSTOM_FAST", SHARES)


class Calls:
    """Each kind of call is a method that returns (method, path, body)."""

    def __init__(self, seed, original):
        self.random, self.original = random.Random(seed), original
        self.providers, self.consumers, self.aggregates = ([self.uuid() for _ in range(n)] for n in (8, 6, 3))
        self.newcomers, self.last = [], None
        self.kinds = {
            self.create_provider: 6,
            self.move_provider: 2,
            self.delete_provider: 1,
            self.set_inventories: 9,
            self.change_inventory: 5,
            self.set_traits: 5,
            self.set_aggregates: 4,
            self.name: 5,
            self.claim: 14,
            self.claim_several: 4,
            self.release: 2,
            self.reshape: 3,
            self.read: 14,
            self.search: 6,
            self.candidates: 20,
        }

    def uuid(self):
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def retire_failed_newcomers(self):
        """After a failed or empty first claim, the original can keep a consumer that it never shows."""
        while self.newcomers:
            if not self.original.get(f"/allocations/{(consumer := self.newcomers.pop())}")["allocations"]:
                self.consumers[self.consumers.index(consumer)] = self.uuid()

    def next(self):
        self.retire_failed_newcomers()
        if self.last in (None, self.name):
            self.learn_names()
        if self.last not in (self.name, self.read, self.search, self.candidates):
            self.present = {
                p["uuid"]: p for p in self.original.get("/resource_providers")["resource_providers"]
            }
        (kind,) = self.random.choices(list(self.kinds), list(self.kinds.values()))
        self.last = kind if len(self.present) >= 3 else self.create_provider
        return self.last()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, least, most):
        return self.random.sample(list(choices), min(self.random.randint(least, most), len(choices)))

    def provider(self):
        return self.pick(*(sorted(self.present) if self.present and self.chance(0.95) else self.providers))

    def generation(self, uuid):
        generation = self.present.get(uuid, {}).get("generation", 0)
        return {"resource_provider_generation": generation + self.chance(0.05)}

    def create_provider(self):
        body = {"uuid": self.pick(*self.providers), "name": f"Host {self.random.randrange(20)}"}
        body |= {"parent_provider_uuid": self.provider()} if self.chance(0.5) else {}
        return "POST", "/resource_providers", body

    def move_provider(self):
        body = {"name": f"Host {self.random.randrange(20)}"}
        body |= self.pick({}, {"parent_provider_uuid": None}, {"parent_provider_uuid": self.provider()})
        return "PUT", f"/resource_providers/{self.provider()}", body

    def delete_provider(self):
        return "DELETE", f"/resource_providers/{self.provider()}", None

    def inventory(self):
        optional = {
            "reserved": self.pick(1, 2, 5),
            "min_unit": 2,
            "max_unit": self.pick(2, 4),
            "step_size": 2,
            "allocation_ratio": self.pick(0.5, 1.5, 2),
        }
        stated = {"total": self.pick(4, 7, 8, 16)} | {k: v for k, v in optional.items() if self.chance(0.15)}
        # The original takes more reserved than there is if the capacity, such as -0.5, rounds to 0.
        if -1 < (stated["total"] - stated.get("reserved", 0)) * stated.get("allocation_ratio", 1) < 0:
            del stated["allocation_ratio"]
        return stated

    def inventories(self, uuid):
        return self.generation(uuid) | {
            "inventories": {c: self.inventory() for c in self.some(CLASSES, 1, 4)}
        }

    def set_inventories(self):
        uuid = self.provider()
        return "PUT", f"/resource_providers/{uuid}/inventories", self.inventories(uuid)

    def change_inventory(self):
        uuid, name = self.provider(), self.pick(*CLASSES)
        path = f"/resource_providers/{uuid}/inventories"
        return self.pick(
            ("POST", path, self.inventory() | {"resource_class": name}),
            ("PUT", f"{path}/{name}", self.inventory() | self.generation(uuid)),
            ("DELETE", self.pick(path, f"{path}/{name}", f"{path}/{name}"), None),
        )

    def set_traits(self):
        uuid = self.provider()
        body = self.generation(uuid) | {"traits": self.some(TRAITS, 0, 3)}
        path = f"/resource_providers/{uuid}/traits"
        return ("DELETE", path, None) if self.chance(0.1) else ("PUT", path, body)

    def set_aggregates(self):
        uuid = self.provider()
        body = self.generation(uuid) | {"aggregates": self.some(self.aggregates, 0, 2)}
        return "PUT", f"/resource_providers/{uuid}/aggregates", body

    def name(self):
        if self.chance(0.1):
            return "POST", "/resource_classes", {"name": self.pick("CUSTOM_SEAT", "VCPU", "seat")}
        custom = "/traits/CUSTOM_FAST", "/resource_classes/CUSTOM_SEAT"
        others = "/traits/HW_CPU_X86_AVX", "/resource_classes/VCPU", "/traits/NONE", "/resource_classes/NONE"
        return self.pick("PUT", "PUT", "PUT", "GET", "DELETE"), self.pick(*custom * 5, *others), None

    def holding(self, consumer):
        generation = self.original.get(f"/allocations/{consumer}").get("consumer_generation")
        self.newcomers += [] if generation else [consumer]
        allocations = {}
        for uuid in [self.provider() for _ in range(self.pick(0, 1, 1, 1, 1, 1, 2))]:
            stocked = self.original.call("GET", f"/resource_providers/{uuid}/inventories").json()
            names = sorted(stocked.get("inventories") or CLASSES) if self.chance(0.95) else CLASSES
            allocations[uuid] = {"resources": {c: self.pick(1, 2, 2, 2, 4) for c in self.some(names, 1, 2)}}
        return {
            "allocations": allocations,
            "consumer_generation": self.pick(None, 77) if self.chance(0.05) else generation,
            "project_id": self.pick("red", "blue"),
            "user_id": self.pick("ann", "bob"),
            "consumer_type": self.pick("INSTANCE", "MIGRATION"),
        }

    def claim(self):
        consumer = self.pick(*self.consumers)
        return "PUT", f"/allocations/{consumer}", self.holding(consumer)

    def claim_several(self):
        return "POST", "/allocations", {c: self.holding(c) for c in self.some(self.consumers, 1, 3)}

    def release(self):
        return "DELETE", f"/allocations/{self.pick(*self.consumers)}", None

    def reshape(self):
        inventories = {uuid: self.inventories(uuid) for uuid in (self.provider(), self.provider())}
        # Here the original takes any amount of reserved.
        for inventory in (one for stated in inventories.values() for one in stated["inventories"].values()):
            inventory["reserved"] = min(inventory.get("reserved", 0), inventory["total"])
        allocations = {c: self.holding(c) for c in self.some(self.consumers, 0, 2)}
        return "POST", "/reshaper", {"inventories": inventories, "allocations": allocations}

    def read(self):
        parts = "", "/inventories", "/inventories/VCPU", "/usages", "/traits", "/aggregates", "/allocations"
        narrowed = self.pick("", "", "&user_id=ann", "&consumer_type=all", "&consumer_type=INSTANCE")
        paths = (
            *(f"/resource_providers/{self.provider()}{part}" for part in parts),
            *[f"/allocations/{self.pick(*self.consumers)}"] * 2,
            *[f"/usages?project_id={self.pick('red', 'blue')}{narrowed}"] * 2,
            "/traits?"
            + self.pick("associated=true", "name=startswith:CUSTOM", "name=in:CUSTOM_FAST,X", "x=1"),
            self.pick("/resource_classes", "/usages", "/nothing"),
            "/allocation_candidates?resources="
            + self.pick("CUSTOM_SEAT:1", "VCPU:0", "VCPU:1&required=CUSTOM_FAST"),
        )
        return "GET", self.pick(*paths), None

    def group(self, suffix, classes):
        one, other = self.some(self.traits, 2, 2)
        first, second = self.some(self.aggregates, 2, 2)
        optional = (
            f"required{suffix}=" + self.pick(one, f"!{one}", f"{one},!{other}", f"in:{one},{other}"),
            f"member_of{suffix}="
            + self.pick(first, f"!{first}", f"in:{first},{second}", f"!in:{first},{second}"),
            f"in_tree{suffix}={self.provider()}",
        )
        resources = ",".join(f"{name}:{self.pick(1, 2, 2, 4)}" for name in classes)
        return [f"resources{suffix}={resources}"] * bool(classes) + [p for p in optional if self.chance(0.2)]

    def learn_names(self):
        """The original overlooks an unknown name in a query if something else has left no provider."""
        self.classes, self.traits = (
            [n for n in names if "CUSTOM" not in n or self.original.call("GET", f"/{route}/{n}").ok]
            for route, names in (("resource_classes", CLASSES), ("traits", TRAITS))
        )

    def search(self):
        parameters = self.group("", self.some(self.classes, 0, 2))
        parameters += [p for p in ("name=Host 3", f"uuid={self.provider()}") if self.chance(0.1)]
        return "GET", "/resource_providers?" + "&".join(parameters), None

    def candidates(self):
        plain, suffixes = self.some(self.classes, 0, 2), self.some(("_a", "_b"), 0, 2)
        policy = self.pick("none", "isolate")
        # The original can add up a class twice that a suffixed and the unsuffixed group both take.
        others = [name for name in self.classes if policy == "none" or name not in plain]
        parameters = self.group("", plain) if plain else []
        for suffix in suffixes:
            parameters += self.group(suffix, self.some(others, 1, 2))
        parameters += [f"group_policy={policy}"] * bool(suffixes)
        parameters += ["same_subtree=_a,_b"] * (len(suffixes) == 2 and self.chance(0.4))
        parameters += [f"root_required={self.pick('', '!')}{self.pick(*self.traits)}"] * self.chance(0.1)
        parameters += ["limit=2"] * (not suffixes and self.chance(0.2))
        return "GET", "/allocation_candidates?" + "&".join(parameters), None
