"""Checks the access tokens of an OAuth provider that signs them as JWTs."""

import asyncio

import jwt
from mcp.server.auth.provider import AccessToken


class JwtVerifier:
    def __init__(self, *, issuer: str, keys_url: str, audience: str) -> None:
        self._issuer = issuer
        self._audience = audience
        self._keys = jwt.PyJWKClient(keys_url, timeout=5)

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            # Now and then this fetches the provider's keys, which blocks.
            key = await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)
            claims = jwt.decode(
                token,
                key,
                algorithms=["RS256", "ES256"],
                issuer=self._issuer,
                audience=self._audience,
                options={"require": ["exp", "sub"]},
            )
        except jwt.PyJWKClientConnectionError:
            raise  # The token may be good, so the client should not throw it away.
        except jwt.PyJWTError:
            return None
        return AccessToken(
            token=token,
            client_id=claims.get("client_id", ""),
            scopes=claims.get("scope", "").split(),
            expires_at=int(claims["exp"]),
            subject=claims["sub"],  # With the issuer, this becomes the sessions' owner.
            claims=claims,
        )
