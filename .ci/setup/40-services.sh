# PostgreSQL, PgBouncer and Temporal's development server. The tests find them by the variables exported here.
debian postgresql pgbouncer
temporal_home=$PWD/.services/temporal
if [ ! -x "$temporal_home/bin/temporal" ]; then
  micromamba create --yes --quiet --prefix "$temporal_home" --channel conda-forge temporalio-cli >/dev/null
fi

# PostgreSQL refuses to run as root, and its own user may not be able to reach the checkout.
postgres_home=$(mktemp -d)
postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
as_postgres=(env --chdir "$postgres_home")
if [ "$(id -u)" = 0 ]; then
  chown postgres "$postgres_home"
  as_postgres+=(runuser -u postgres --)
fi
"${as_postgres[@]}" "$postgres_bin/initdb" --pgdata data --username ferrule --auth trust --encoding UTF8 \
  --locale C.UTF-8 --no-sync >/dev/null
cleanups+=('"${as_postgres[@]}" "$postgres_bin/pg_ctl" --pgdata data --silent --mode immediate stop; rm -rf "$postgres_home"')
"${as_postgres[@]}" "$postgres_bin/pg_ctl" --pgdata data --log log --silent start \
  --options "-c listen_addresses= -c unix_socket_directories=$postgres_home"
export FERRULE_TEST_POSTGRES="postgresql://ferrule@/postgres?host=$postgres_home"

# With one session for all its clients, whatever one of them leaves behind reaches the next.
echo '"ferrule" ""' >"$postgres_home/users.txt"
cat >"$postgres_home/pgbouncer.ini" <<END
[databases]
* = host=$postgres_home
[pgbouncer]
listen_port = 6432
unix_socket_dir = $postgres_home
auth_type = trust
auth_file = $postgres_home/users.txt
pool_mode = transaction
default_pool_size = 1
logfile = $postgres_home/pgbouncer.log
pidfile = $postgres_home/pgbouncer.pid
END
"${as_postgres[@]}" /usr/sbin/pgbouncer --daemon --quiet pgbouncer.ini
for _ in {1..50}; do
  [ -s "$postgres_home/pgbouncer.pid" ] && break
  sleep 0.1
done
cleanups+=("kill $(cat "$postgres_home/pgbouncer.pid")")
export FERRULE_TEST_PGBOUNCER="$FERRULE_TEST_POSTGRES&port=6432"

temporal_port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export FERRULE_TEST_TEMPORAL=127.0.0.1:$temporal_port
"$temporal_home/bin/temporal" server start-dev --headless --ip 127.0.0.1 --port "$temporal_port" \
  >"$temporal_home/log" 2>&1 &
cleanups+=("kill $!")
for _ in {1..60}; do
  "$temporal_home/bin/temporal" operator namespace describe --namespace default --address "$FERRULE_TEST_TEMPORAL" \
    >/dev/null 2>&1 && return
  sleep 1
done
cat "$temporal_home/log"
return 1
