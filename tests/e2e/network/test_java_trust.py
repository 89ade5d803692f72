"""Java keeps its own list of CAs, and must still trust the proxy's and the operator's."""

import shutil

import pytest
from harness import SYSTEM_PATH
from test_download_only import serve_registry

pytestmark = pytest.mark.needs("host")

GET = """
import java.net.URL;
public class Get {
    public static void main(String[] urls) throws Exception {
        for (String url : urls)
            new URL(url).openStream().transferTo(System.out);
    }
}
"""
POM = """<project><modelVersion>4.0.0</modelVersion>{}
<groupId>test</groupId><artifactId>{}</artifactId><version>1</version><packaging>pom</packaging>
</project>"""


def require(program):
    if not shutil.which(program, path=SYSTEM_PATH):
        pytest.skip(f"this needs {program}: install maven and default-jdk-headless")


def test_java_trusts_the_proxy_ca_and_the_operator_ca(outside):
    require("javac")
    web = outside.web({"/": b"ok "}, tls=True)
    registry, watched, plain = (web.at(f"{name}.test") for name in ("api", "git", "other"))
    options = {"flags": [f"--secret=TOKEN@{watched}"], "env": {"TOKEN": "CANARY"}}
    server = serve_registry(outside, f"https://{registry}/", watched, plain, **options)
    server.call("create_sandbox", env={"JAVA_TOOL_OPTIONS": "-Djavax.net.ssl.trustStorePassword=x"})
    server.call("write_file", path="Get.java", content=GET)
    urls = " ".join(f"https://{name}/" for name in (registry, watched, plain))
    assert server.output(f"javac Get.java && java Get {urls}") == "ok ok ok "
    assert "trustStorePassword=x" in server.output("echo $JAVA_TOOL_OPTIONS")
    assert "PKIX" in server.bash(f"env -u JAVA_TOOL_OPTIONS java Get {urls}")["stderr"]

    # The system's CA certificates are all still there.
    listed, bundled = server.output(
        "keytool -list -keystore /run/sandpit/network/truststore.p12 -storepass any"
        " | grep -c trustedCertEntry; grep -c 'BEGIN CERT' $SSL_CERT_FILE"
    ).split()
    assert int(listed) == int(bundled) > 2


def test_maven_downloads_from_a_registry(outside):
    require("mvn")
    parent = "/test/parent/1/parent-1.pom"
    web = outside.web({parent: POM.format("", "parent").encode()}, tls=True)
    url = f"https://{web.at('api.test')}/"
    server = serve_registry(outside, url)
    settings = f"""
        <parent><groupId>test</groupId><artifactId>parent</artifactId><version>1</version></parent>
        <repositories><repository><id>central</id><url>{url}</url></repository></repositories>"""
    server.call("write_file", path="pom.xml", content=POM.format(settings, "app"))
    server.output("mvn -B -q validate")
    assert web.requests[0].path == parent
