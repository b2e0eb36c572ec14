# PostgreSQL and Temporal's development server. The tests find them by the two variables exported here.
debian postgresql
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
