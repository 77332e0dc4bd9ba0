"""Sign-in providers are told apart however a FastMCP server nests them."""

import pytest
from fastmcp import FastMCP
from fastmcp.server.auth import AccessToken, MultiAuth, TokenVerifier
from support.clients import ToolFailed, connect, serving
from support.shop import IS_NEWER

from sessionkit import Session, SessionStore
from sessionkit.adapters.fastmcp import SessionAdapter


class GitHub(TokenVerifier):
    """It gives a subject and no issuer."""

    async def verify_token(self, token):
        if token != type(self).__name__:
            return None
        return AccessToken(token=token, client_id="app", scopes=[], claims={"sub": "1042"})


class Google(GitHub):
    pass


async def test_one_subject_at_two_nested_providers_is_two_owners_or_is_refused():
    auth = MultiAuth(verifiers=[MultiAuth(verifiers=[GitHub(), Google()])])
    server, sessions = FastMCP("nested", auth=auth), SessionAdapter(SessionStore())

    @server.tool
    @sessions.inject
    async def owner(session: Session) -> str:
        return session.owner

    async with serving(server.http_app(stateless_http=True)) as url:

        async def owner_of(token):
            async with connect(url, headers={"authorization": f"Bearer {token}"}) as call:
                if IS_NEWER:
                    return await call("owner", {"threadId": "1"})
                with pytest.raises(ToolFailed, match="pass owner="):
                    await call("owner", {"threadId": "1"})
                return token

        assert await owner_of("GitHub") != await owner_of("Google")
