"""The official SDK's authorization server and MCP server on loopback. Its user always agrees.

It prints its port, and then the kind of each grant. Its argument is how long a token lasts.
"""

import secrets
import socket
import sys
import time

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

clients, codes, access, refresh = {}, {}, {}, {}


def issue(kind, grant):
    print(kind, flush=True)
    fields = grant.model_dump(include={"client_id", "scopes", "resource"})
    short, long = (f"sesame-{secrets.token_hex()}" for _ in range(2))
    access[short] = AccessToken(token=short, **fields)
    refresh[long] = RefreshToken(token=long, **fields)
    return OAuthToken(access_token=short, refresh_token=long, expires_in=int(sys.argv[1]))


class Provider:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client):
        clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state"}) | {"client_id": client.client_id}
        codes[code] = AuthorizationCode(code=code, expires_at=time.time() + 300, **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return issue("code", code)

    async def load_refresh_token(self, client, token):
        return refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        return issue("refresh", token)

    async def load_access_token(self, token):
        return access.get(token)


listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
auth = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["notes"]),
)
server = MCPServer("guarded", auth=auth, auth_server_provider=Provider())


@server.tool()
def revoke(refresh_too: bool = False) -> str:
    access.clear()
    if refresh_too:
        refresh.clear()
    return "revoked"


@server.tool()
def hello() -> str:
    return "hello"


print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
