#!/busybox sh
# shellcheck shell=dash
# The first process of the guest of scripts/in-vm. It puts a root together and starts systemd in it.
# If it fails, the kernel panics and QEMU exits.
set -eu

/busybox mkdir -p /bin /dev /host /disk /job /checkout /new
/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

ninep=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$ninep,ro,cache=loose" host /host
mount -t 9p -o "$ninep" job /job
mount -t ext4 -o noinit_itable /dev/vda /disk
mkdir /disk/upper /disk/work
mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work root /new
cd /new

# These start empty and on ext4, which has id-mapped mounts. The checkout may be below any of them.
checkout=$(cat /job/checkout)
mount --bind "./$checkout" /checkout
for folder in tmp var/tmp root home; do
    mkdir -p "/disk/$folder"
    mount --bind "/disk/$folder" "$folder"
done
chmod 1777 tmp var/tmp
chmod 700 root
mount -t tmpfs -o mode=755,nosuid,nodev run run
mkdir -p "./$checkout" run/in-vm
mount --move /checkout "./$checkout"
mount --move /job run/in-vm

modules=lib/modules/$(uname -r)
mkdir -p usr/lib/modules
[ -e "usr/$modules/modules.dep" ] || {
    rm -rf "./usr/$modules"
    ln -s "$checkout/build-vm/cache/$modules" "usr/$modules"
}

echo 'tester:*:54321:54321::/home/tester:/bin/bash' >>etc/passwd
echo 'tester:*:54321:' >>etc/group
mkdir -m 700 home/tester
chown 54321:54321 home/tester

# Drop all that would start the host's services, or make systemd believe it is in a container.
rm -rf .dockerenv etc/fstab etc/systemd/system* etc/systemd/user* usr/lib/systemd/*-generators \
    usr/lib/systemd/system/*.wants usr/lib/systemd/user/*.wants
# Without an id, systemd takes this for a first boot and enables every service again.
echo 0123456789abcdef0123456789abcdef >etc/machine-id
mkdir -p etc/systemd/system etc/systemd/user/sockets.target.wants
ln -s /usr/lib/systemd/user/dbus.socket etc/systemd/user/sockets.target.wants
cp "./$checkout"/tests/env/vm/in-vm.* etc/systemd/system
cp "./$checkout/tests/env/vm/run.sh" run/in-vm

exec switch_root /new /lib/systemd/systemd --unit=in-vm.target
