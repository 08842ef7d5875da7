"""The journals' databases: where they are stored, and the lock that makes runs on one output take turns.

They are outside the output, because they name the inputs and locate the faces, and an output may be published.
"""

import hashlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

STATE_DIRECTORY_VARIABLE = "DENSEFACE_STATE_DIR"
LOCK_RETRY_SECONDS = 0.2
PRUNE_INTERVAL_SECONDS = 24 * 3600
ORPHAN_RETENTION_SECONDS = 30 * 24 * 3600
SCHEMA_VERSION = 1
SCHEMA = """
CREATE TABLE properties (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE entries (source BLOB PRIMARY KEY, fields TEXT) WITHOUT ROWID;
CREATE TABLE records (source BLOB, line TEXT);
CREATE INDEX records_by_source ON records (source);
CREATE TABLE outputs (path BLOB PRIMARY KEY, source BLOB, signature TEXT, is_current INTEGER) WITHOUT ROWID;
CREATE TABLE pending_outputs (path BLOB PRIMARY KEY, source BLOB) WITHOUT ROWID;
"""


def get_state_directory() -> Path:
    if configured := os.environ.get(STATE_DIRECTORY_VARIABLE):
        return Path(configured)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME")
    return Path(base or os.path.expanduser("~/.local/state"), "denseface")


def open_database(output_path: Path | None, producer: str, report_message: Callable[[str], None]) -> sqlite3.Connection:
    """Open and lock the journal database of an output, waiting for any run that holds it.

    Args:
        output_path: A file or directory. None gives a temporary database.
        producer: Separates the journals of commands that write to the same directory.
        report_message: Receives a message when the call has to wait, or the state directory is not usable.
    """
    if output_path is None:
        return _connect("", b"")
    real_path = os.fsencode(os.path.realpath(output_path))
    directory = get_state_directory()
    database_path = directory / f"{hashlib.sha256(producer.encode() + real_path).hexdigest()[:32]}.sqlite"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune_orphans(directory)
        return _connect_when_unlocked(
            database_path, real_path, lambda: report_message(f"{output_path}: waiting for another run to finish")
        )
    except (OSError, sqlite3.Error) as error:
        report_message(
            f"{directory}: cannot store the journal ({error}), so --resume will process every file again; "
            f"set {STATE_DIRECTORY_VARIABLE} to a writable directory"
        )
        return _connect("", real_path)


def _connect(database_path: Path | str, output_path: bytes) -> sqlite3.Connection:
    """An empty `database_path` gives a temporary database, which stays in memory while it is small."""
    connection = sqlite3.connect(database_path, timeout=0)
    try:
        # The exclusive lock lasts until the connection is closed or the process dies. It also lets the write-ahead
        # log work without shared memory, so on network file systems. With that log, a commit needs no fsync.
        journal_mode = "WAL" if database_path else "MEMORY"
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = 1024; PRAGMA synchronous = NORMAL;"
            f"PRAGMA journal_mode = {journal_mode}; PRAGMA wal_autocheckpoint = 16000; BEGIN EXCLUSIVE; COMMIT;"
        )
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0:
            connection.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION};")
        elif version != SCHEMA_VERSION:
            raise sqlite3.DatabaseError(f"journal version must be {SCHEMA_VERSION}, got {version}")
        if output_path:
            # The time makes this a real write, so a full disk is found before any work depends on the journal.
            properties = [("output_path", output_path), ("opened_at", time.time())]
            connection.executemany("REPLACE INTO properties VALUES (?, ?)", properties)
        connection.commit()
    except BaseException:
        connection.close()
        raise
    return connection


def _connect_when_unlocked(database_path: Path, output_path: bytes, on_wait: Callable[[], None]) -> sqlite3.Connection:
    has_waited = False
    while True:
        try:
            return _connect(database_path, output_path)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        except sqlite3.DatabaseError:
            # Without its journal an output is only made again, so a corrupt one is replaced.
            database_path.unlink()
            return _connect(database_path, output_path)
        if not has_waited:
            on_wait()
        has_waited = True
        # Two runs that start together can block each other, so their delays must differ.
        time.sleep(LOCK_RETRY_SECONDS * (0.5 + os.urandom(1)[0] / 255))


def _prune_orphans(directory: Path) -> None:
    """Delete the old journals whose output no longer exists, at most once per `PRUNE_INTERVAL_SECONDS`."""
    marker = directory / "last-pruned"
    now = time.time()
    if marker.exists() and now - marker.stat().st_mtime < PRUNE_INTERVAL_SECONDS:
        return
    marker.touch()
    for database_path in directory.glob("*.sqlite"):
        with suppress(OSError, sqlite3.Error):
            if now - database_path.stat().st_mtime < ORPHAN_RETENTION_SECONDS:
                continue
            with closing(_connect(database_path, b"")) as connection:
                query = "SELECT value FROM properties WHERE name = 'output_path'"
                (output_path,) = connection.execute(query).fetchone()
            if not os.path.exists(output_path):
                database_path.unlink()
