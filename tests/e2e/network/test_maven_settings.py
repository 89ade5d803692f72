"""--allow-registries passes on Maven's mirrors and repositories, and keeps its credentials."""

import base64

import pytest
from test_java_trust import POM, require
from test_registries import save

PARENT = "/test/parent/1/parent-1.pom"
CHILD = POM.format(
    "<parent><groupId>test</groupId><artifactId>parent</artifactId><version>1</version></parent>",
    "app",
)
LOGIN = "<username>me</username><password>CANARY</password>"
TOKEN = """<configuration><httpHeaders><property>
<name>Authorization</name><value>Bearer ${env.TOKEN}</value></property></httpHeaders></configuration>"""
BASIC = "Basic " + base64.b64encode(b"me:CANARY").decode()


def mirror(url, of="*"):
    return (
        f"<mirrors><mirror><id>m</id><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror></mirrors>"
    )


def profile(url, name="central"):
    return f"""<profiles><profile><id>p</id>
        <properties><base>{url}</base><gpg.passphrase>CANARY</gpg.passphrase></properties>
        <repositories><repository><id>{name}</id><url>${{base}}/</url></repository></repositories>
        </profile></profiles><activeProfiles><activeProfile>p</activeProfile></activeProfiles>"""


def serve_with_settings(host, outside, settings, *flags, env=None):
    save(host, ".m2/settings.xml", f"<settings><!-- CANARY -->{settings}</settings>")
    return outside.serve(flags=["--allow-registries", *flags], env=env)


def build(server):
    server.call("write_file", path="pom.xml", content=CHILD)
    result = server.bash("mvn -B -q validate")
    assert (result["status"], result["blocked_hosts"]) == ("ok", []), result
    assert "CANARY" not in server.output("env; cat ~/.m2/settings.xml*")


@pytest.mark.needs("host")
@pytest.mark.parametrize(
    ("credentials", "secret", "sent"),
    [(LOGIN, "CANARY", BASIC), (LOGIN, "me:CANARY", BASIC), (TOKEN, "CANARY", "Bearer CANARY")],
    ids=["password", "login", "header"],
)
def test_maven_builds_from_a_mirror_that_needs_credentials(
    host, outside, credentials, secret, sent
):
    require("mvn")

    def guarded(handler, request):
        if request.headers["Authorization"] != sent:
            return handler.reply(401, {"WWW-Authenticate": 'Basic realm="test"'})
        return handler.reply(200, {}, POM.format("", "parent").encode())

    web = outside.web({f"/maven{PARENT}": guarded}, tls=True)
    settings = f"<servers><server><id>m</id>{credentials}</server></servers>"
    settings += mirror("https://${env.MIRROR}/maven") + profile("http://unused.test")
    env = {"MIRROR": web.at("api.test"), "TOKEN": secret}
    flag = f"--secret=TOKEN@{web.at('api.test')}"
    server = serve_with_settings(host, outside, settings, flag, env=env)
    hosts = server.call("create_sandbox")["allow_hosts"]
    assert not {"unused.test", "repo.maven.apache.org"} & set(hosts)
    build(server)


@pytest.mark.needs("host")
def test_maven_builds_from_a_repository_on_the_hosts_localhost(host, outside):
    require("mvn")
    web = outside.web({PARENT: POM.format("", "parent").encode()}, address="127.0.0.1")
    settings = f"<servers><server><id>central</id>{LOGIN}</server></servers>"
    server = serve_with_settings(host, outside, settings + profile(f"http://{web.at('127.0.0.1')}"))
    build(server)
    assert f"add --secret NAME@{web.at('127.0.0.1')}" in server.log.read_text()


def test_central_is_allowed_unless_it_has_a_mirror(host, outside):
    settings = mirror("https://api.test", of="*,!central,!own") + profile("https://own.test", "own")
    hosts = serve_with_settings(host, outside, settings).call("create_sandbox")["allow_hosts"]
    assert {"api.test", "own.test", "repo.maven.apache.org"} <= set(hosts)


def test_malformed_settings_are_reported(host, outside):
    server = serve_with_settings(host, outside, "<mirrors>")
    assert "repo.maven.apache.org" not in server.call("create_sandbox")["allow_hosts"]
    assert "settings.xml (mismatched tag at line 1)" in server.log.read_text()


def test_settings_follow_the_hosts_unless_they_were_edited(host, outside):
    def resume(settings, command=""):
        server = serve_with_settings(host, outside, settings)
        server.call("create_sandbox", name="kept")
        text = server.output(f"cat ~/.m2/settings.xml || :; {command}")
        server.close()
        return text

    assert "one.test" in resume(mirror("https://one.test"))
    assert "two.test" in resume(mirror("https://two.test"))
    assert resume("") == ""
    resume(mirror("https://one.test"), "echo edited >~/.m2/settings.xml")
    assert resume(mirror("https://two.test")) == "edited\n"
