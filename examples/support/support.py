"""A shop's support service: customers sign in and chat, and a refund waits until they confirm it."""

import hashlib
import hmac
import os
import secrets
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

from ferrule import Agent, Context, Result, RunContext, ToolError, tool, web
from ferrule.stores import SQLiteStore

SESSION_SECONDS = 7 * 86_400
TABLES = """
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, salt BLOB, password BLOB, is_staff INTEGER);
CREATE TABLE IF NOT EXISTS sessions (token TEXT PRIMARY KEY, user TEXT, expires REAL);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, user TEXT, item TEXT, cents INTEGER, refunded INT DEFAULT 0);
"""


class Shop:
    """The shop's own database. Ferrule keeps the chats in another."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with closing(sqlite3.connect(path)) as db:
            db.executescript(TABLES)

    def query(self, sql: str, *values: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values)]

    def add_user(self, name: str, password: str, is_staff: bool = False) -> None:
        salt = os.urandom(16)
        self.query("INSERT OR REPLACE INTO users VALUES (?, ?, ?, ?)", name, salt, hashed(password, salt), is_staff)

    def sign_in(self, name: str, password: str) -> str | None:
        """A new session's token, if the password is right."""
        [user] = self.query("SELECT * FROM users WHERE name = ?", name) or [{"salt": b"", "password": b""}]
        if not hmac.compare_digest(hashed(password, user["salt"]), user["password"]):
            return None
        token = secrets.token_urlsafe()
        self.query("INSERT INTO sessions VALUES (?, ?, ?)", token, name, time.time() + SESSION_SECONDS)
        return token

    def signed_in(self, token: str) -> "User | None":
        sql = "SELECT name, is_staff FROM sessions JOIN users ON user = name WHERE token = ? AND expires > ?"
        rows = self.query(sql, token, time.time())
        return User(rows[0]["name"], bool(rows[0]["is_staff"]), self) if rows else None


def hashed(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1)


@dataclass
class User:
    """The tools' `deps`. A model cannot choose whose orders they act on."""

    name: str
    is_staff: bool
    shop: Shop


def instructions(run: RunContext[User]) -> str:
    return f"You are a tea shop's support, talking with {run.deps.name}. Look an order up before you refund it."


@tool(effect="read")
def my_orders(context: Context[User]) -> Result[list[dict[str, Any]]]:
    """List this user's orders."""
    orders = context.deps.shop.query("SELECT id, item, cents, refunded FROM orders WHERE user = ?", context.deps.name)
    return Result(orders, data={"links": [f"/orders/{order['id']}" for order in orders]})


@tool(approval=lambda order: f"This refunds order {order} in full, and cannot be undone.")
def refund(context: Context[User], order: str) -> str:
    """Refund one of this user's orders."""
    sql = "UPDATE orders SET refunded = 1 WHERE id = ? AND user = ? AND NOT refunded RETURNING cents"
    if not (rows := context.deps.shop.query(sql, order, context.deps.name)):
        raise ToolError(f"There is no order {order} to refund.")
    return f"Refunded ${rows[0]['cents'] / 100:.2f}."


@tool(effect="read", enabled=lambda run: run.deps.is_staff)
def all_refunds(context: Context[User]) -> list[dict[str, Any]]:
    """List the refunded orders of all customers."""
    return context.deps.shop.query("SELECT id, user, cents FROM orders WHERE refunded")


class Credentials(BaseModel):
    name: str
    password: str


def create_app(folder: Path = Path(), model: Any = None) -> FastAPI:
    shop, api = Shop(folder / "shop.db"), FastAPI()
    store = SQLiteStore(folder / "threads.db")
    agent = Agent("support", instructions, config=model, tools=[my_orders, refund, all_refunds], store=store)

    @api.post("/sign-in", status_code=204)
    def sign_in(credentials: Credentials, request: Request, response: Response) -> None:
        if not (token := shop.sign_in(credentials.name, credentials.password)):
            raise HTTPException(401, "The name or the password is wrong.")
        response.set_cookie("session", token, SESSION_SECONDS, httponly=True, secure=request.url.scheme == "https")

    def owner(request: Request) -> str | None:
        user = request.state.user = shop.signed_in(request.cookies.get("session", ""))
        return user.name if user else None

    api.mount("/chat", web.app(agent, owner=owner, deps=lambda request: request.state.user))
    return api


if __name__ == "__main__":
    import uvicorn

    demo, password = Shop(Path("shop.db")), secrets.token_urlsafe(9)
    demo.add_user("customer", password)
    demo.add_user("staff", password, is_staff=True)
    demo.query("INSERT OR IGNORE INTO orders VALUES ('A-17', 'customer', 'Teapot', 2400, 0)")
    print(f"Sign in as customer or staff, with the password {password}")
    uvicorn.run(create_app(), host="127.0.0.1", port=8000)
