#!/bin/sh
# Connects stdin and stdout to a TCP port, until either side closes. scaleup uses it when sshd forbids port forwarding.
# Arguments: the address, the port, and ADDRESS:PORT. It prints an empty line once it is connected.
# It stops trying to connect after 7 s, because it uses up one of sshd's sessions for as long as it runs.
# shellcheck disable=SC2016
export LC_ALL=C
has() { command -v "$1" >/dev/null 2>&1; }
begin() { printf '\0scaleup\0' && printf '\0scaleup\0' >&2; }

# bash can be built without /dev/tcp, and then this test says "No such file". Otherwise it fails on the invalid port.
if has bash && ! bash --norc -c ': </dev/tcp/0/-' 2>&1 | grep -q 'No such file'; then
  begin
  exec bash --norc -c '
    { sleep 7 && kill $$; } >/dev/null 2>&1 &
    exec 3<>"/dev/tcp/$1/$2" 4<&0
    status=$?
    kill $!
    [ $status = 0 ] || exit 1
    echo
    { cat <&4 >&3; kill $$; } >/dev/null 2>&1 &
    exec cat <&3' scaleup "$@"
elif has python3; then
  begin
  exec python3 -I -S -c '
import os, socket, sys, threading
try:
    link = socket.create_connection((sys.argv[1], sys.argv[2]), 7)
except OSError as error:
    sys.exit(str(error))
link.settimeout(None)
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def carry(source, sink):
    try:
        for piece in iter(lambda: os.read(source, 65536), b""):
            while piece:
                piece = piece[os.write(sink, piece):]
    finally:
        os._exit(0)
os.write(1, b"\n")
threading.Thread(target=carry, args=(0, link.fileno())).start()
carry(link.fileno(), 1)' "$@"
elif perl -MIO::Socket::IP -e 1 2>/dev/null; then
  begin
  exec perl -MIO::Socket::IP -e '
    my $link = IO::Socket::IP->new(PeerHost => $ARGV[0], PeerPort => $ARGV[1], Timeout => 7) or die "$@\n";
    $| = 1;
    print "\n";
    my ($parent, $child) = ($$, fork // die "$!\n");
    my ($source, $sink) = $child ? ($link, \*STDOUT) : (\*STDIN, $link);
    while (sysread $source, my $piece, 65536) { print {$sink} $piece or last }
    kill "TERM", $child || $parent;' "$@"
fi

# socat and netcat don't report when they are connected, so each first makes a test connection.
if has socat; then
  begin
  socat -u /dev/null "TCP:$3,connect-timeout=7" && echo && exec socat - "TCP:$3,connect-timeout=7,nodelay"
  exit 1
fi
for netcat in ncat nc; do
  has "$netcat" || continue
  begin
  "$netcat" -vz -w 7 "$1" "$2" </dev/null >&2 && echo || exit 1
  { cat; kill 0; } | { "$netcat" "$1" "$2"; kill 0; }
  exit
done
echo 'the host has none of bash, python3, perl, socat and nc' >&2
exit 1
