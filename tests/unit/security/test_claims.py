READ = 'namespace "default" { policy = "read" }'
WRITE = 'namespace "{}" {{ capabilities = ["host-volume-write"] }}'


def test_a_claim_is_listed_and_deleted_only_with_rights_in_its_namespace(api):
    api.add_node()
    api.run("db", group="ephemeral_disk { sticky = true }")
    reader, stranger = api.holder(READ), api.holder('namespace "other" { policy = "write" }')
    (claim,) = reader.get("/v1/volumes/claims")
    assert (claim["JobID"], claim["NodeName"], claim["Data"]) == ("db", "worker", "ephemeral disk")
    assert reader.get("/v1/volumes/claims", job_id="web") == []
    assert stranger.get("/v1/volumes/claims", namespace="*") == []
    path = f"/v1/volumes/claim/{claim['ID']}"
    for client in (reader, api.holder(WRITE.format("other"))):
        assert client.request("DELETE", path).status == 403
    api.holder(WRITE.format("default")).delete(path)
    assert reader.get("/v1/volumes/claims") == []
