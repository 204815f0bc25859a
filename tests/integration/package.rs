//! The Debian package, installed on a temporary overlay of this system, and its `quiet-interfaces` script.

use std::net::{SocketAddrV6, TcpListener, TcpStream};
use std::path::Path;

use crate::support::network::{VethPair, run_in_netns, run_shell};
use crate::support::polling::learn_polling;
use crate::support::wait_until;

const AS_SERVICE_USER: &str = "setpriv --reuid gridtap --regid gridtap --clear-groups";

/// Runs the script of this source tree on `interfaces`, and returns its warnings.
fn run_quiet_interfaces(interfaces: &[&str]) -> String {
    let settings = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&settings, format!("interfaces = {interfaces:?}")).unwrap();
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_gridtap")).parent().unwrap().display();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/appliance/packaging/quiet-interfaces");
    run_shell(&format!("PATH={binary_directory}:$PATH {script} {} 2>&1", settings.path().display()))
}

/// Adds `name`, which is up and has a usable IPv6 link-local address.
fn add_interface(name: &str) {
    run_shell(&format!(
        "ip link add name {name} type veth peer name {name}-far
         echo 1 > /proc/sys/net/ipv6/conf/{name}-far/disable_ipv6
         echo 0 > /proc/sys/net/ipv6/conf/{name}/accept_dad
         ip link set dev {name}-far up; ip link set dev {name} up"
    ));
    wait_until("the link-local address", || {
        run_shell(&format!("ip -6 route show table local dev {name}")).contains("local fe80:")
    });
}

#[test]
#[ignore = "needs root"]
fn quiet_interfaces_removes_no_address_or_route_that_is_in_use() {
    run_in_netns(|| {
        add_interface("uplink");
        run_shell("ip address add 192.0.2.1/24 dev uplink; ip route add default via 192.0.2.254");
        let cases = [
            ("on-link", "ip address add 198.51.100.1/24 dev on-link"),
            ("label", "ip address add 198.18.0.1/24 dev label label label:1"),
            ("zeroconf", "ip address add 169.254.0.1/16 dev zeroconf scope link"),
            ("ipv6", "ip address add 2001:db8::1/64 dev ipv6 nodad"),
            ("disabled", "ip link set dev disabled down; ip address add 198.18.1.1/24 dev disabled"),
            ("unnumbered", "ip route add 203.0.113.0/24 dev unnumbered"),
            ("policy", "ip route add 2001:db8:1::/64 via fe80::1 dev policy table 100"),
            (
                "multipath",
                "ip route add 2001:db8:2::/64 nexthop via fe80::1 dev uplink nexthop via fe80::2 dev multipath",
            ),
            ("manual", "ip address add fe80::5/64 dev manual nodad"),
            ("session", "ip address add fe80::ff:fe00:5/64 dev session nodad"),
        ];
        for (name, setup_script) in cases {
            add_interface(name);
            run_shell(setup_script);
        }
        let scope_id = nix::net::if_::if_nametoindex("session").unwrap();
        let listener =
            TcpListener::bind(SocketAddrV6::new("fe80::ff:fe00:5".parse().unwrap(), 0, 0, scope_id)).unwrap();
        let _connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();

        let read_state =
            || run_shell("ip address; ip route show table all; grep . /proc/sys/net/ipv4/conf/*/arp_ignore");
        let state_before = read_state();
        let names = Vec::from_iter(cases.iter().map(|(name, _)| *name).chain(["uplink"]));
        let warnings = run_quiet_interfaces(&names);
        assert_eq!(read_state(), state_before);
        for name in names {
            assert!(warnings.contains(&format!("warning: {name} has ")), "{name}: {warnings}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn quiet_interfaces_stops_transmission_on_an_unconfigured_interface() {
    run_in_netns(|| {
        add_interface("tap10");
        let veth = VethPair::create("tap1");
        run_shell("ip address add 192.0.2.1/24 dev tap10; ip route add default dev tap10");
        run_shell("echo 0 > /proc/sys/net/ipv4/conf/all/rp_filter; echo 0 > /proc/sys/net/ipv4/conf/tap1/rp_filter");
        let sender_mac = [2, 0, 0, 0, 0, 9];
        let arp_request: [&[u8]; _] = [
            &[0xFF; 6],
            &sender_mac,
            &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
            &sender_mac,
            &[192, 0, 2, 9],
            &[0; 6],
            &[192, 0, 2, 1],
        ];
        // A veth pair delivers the request, and the kernel replies, before `send` returns.
        veth.send(&arp_request.concat());
        assert_eq!(veth.count_transmitted(), 1, "by default the kernel replies for the address of another interface");

        run_shell("ip link set dev tap1 down; echo 0 > /proc/sys/net/ipv6/conf/tap1/disable_ipv6");
        add_interface("tap2");
        assert_eq!(run_quiet_interfaces(&["tap1", "tap2", "missing", "lo"]), "");
        for name in ["tap1", "tap2"] {
            wait_until("the link", || run_shell(&format!("ip link show dev {name}")).contains("state UP"));
            assert_eq!(run_shell(&format!("ip -oneline address show dev {name}")), "");
        }
        veth.send(&arp_request.concat());
        assert_eq!(veth.count_transmitted(), 1);
    });
}

#[test]
#[ignore = "needs root, dpkg-dev and systemd-analyze"]
fn the_package_installs_runs_the_demo_and_stops_transmission_on_the_tap() {
    run_in_netns(|| {
        let directory = tempfile::tempdir().unwrap();
        let work_directory = directory.path().display();
        let binary = env!("CARGO_BIN_EXE_gridtap");
        let package = run_shell(&format!(
            "{}/appliance/packaging/build-deb {binary} {work_directory}",
            env!("CARGO_MANIFEST_DIR")
        ));
        // The overlays are on tmpfs, in this test's mount namespace. So is /run, which hides systemd.
        run_shell(&format!(
            "mkdir {work_directory}/layers; mount -t tmpfs none {work_directory}/layers; mount -t tmpfs none /run
             for top in etc usr var; do
                 mkdir {work_directory}/layers/$top {work_directory}/layers/$top.work
                 mount -t overlay none -o lowerdir=/$top,upperdir={work_directory}/layers/$top,workdir={work_directory}/layers/$top.work /$top
             done
             dpkg --no-triggers --path-include='*' --install {package}"
        ));
        assert_eq!(run_shell("stat -c '%U %a' /var/lib/gridtap"), "gridtap 700\n");
        assert!(run_shell("zcat /usr/share/man/man1/gridtap-watch.1.gz").contains("learn\\-for"));
        run_shell("bash -ec '. /usr/share/bash-completion/completions/gridtap; complete -p gridtap'");
        assert_eq!(run_shell("systemd-analyze verify --man=no gridtap.service 2>&1 | grep gridtap || true"), "");
        run_shell("systemd-analyze security --offline=true --threshold=25 /lib/systemd/system/gridtap.service");
        assert_eq!(run_shell("systemd-analyze verify --man=no gridtap-hub.service 2>&1 | grep gridtap || true"), "");
        run_shell("systemd-analyze security --offline=true --threshold=25 /lib/systemd/system/gridtap-hub.service");
        // The hub's user reads the packaged settings, which lack only the broker.
        let as_hub_user = "setpriv --reuid gridtap-hub --regid gridtap-hub --groups gridtap";
        let hub_error = run_shell(&format!("{as_hub_user} gridtap hub --settings /etc/gridtap/hub.toml 2>&1 || true"));
        assert!(hub_error.contains("a hub needs --mqtt"), "{hub_error}");
        let dependencies = run_shell("dpkg-query --show --showformat '${Depends}' gridtap");
        for file in ["/bin/kill", "/bin/ip", "/bin/ss", "/usr/sbin/useradd", "/usr/sbin/update-ca-certificates"] {
            let owner = run_shell(&format!("dpkg-query --search {file} || dpkg-query --search /usr{file}"));
            assert!(dependencies.contains(owner.split(':').next().unwrap()), "{owner} is not in {dependencies}");
        }
        let demo = run_shell(&format!("cd /var/lib/gridtap; {AS_SERVICE_USER} /usr/bin/gridtap demo"));
        assert!(demo.contains("unauthorized-write"), "{demo}");

        let list_check_warnings = || run_shell("gridtap check /etc/gridtap/gridtap.toml 2>&1 | grep warning || true");
        run_shell(
            "ip link add name tap0 type veth peer name office
             ip address add 198.51.100.1/24 dev office
             sed -i 's/^#interfaces.*/interfaces = [\"tap0\", \"office\"]/' /etc/gridtap/gridtap.toml",
        );
        assert!(list_check_warnings().contains("tap0"));
        run_shell("/usr/libexec/gridtap/quiet-interfaces /etc/gridtap/gridtap.toml");
        assert!(!list_check_warnings().contains("tap0"));
        assert!(run_shell("ip address show dev office").contains("198.51.100.1"), "a configured address is kept");

        // Before the service's first start, its user can read the example's files and a profile that root has trained.
        run_shell(
            r"umask 027; echo secret > /etc/gridtap/mqtt-password
              sed -i -E 's/^#(profile|file|username|password_file|url = .mqtts)/\1/' /etc/gridtap/gridtap.toml",
        );
        learn_polling(Path::new("/var/lib/gridtap/site.profile"));
        let report = run_shell(&format!("{AS_SERVICE_USER} gridtap check /etc/gridtap/gridtap.toml"));
        assert!(report.contains("detect with /var/lib/gridtap/site.profile") && report.contains("EVE"), "{report}");
        for path in ["/var/lib/gridtap/site.profile", "/etc/gridtap/site.profile", "/var/opt/site.profile"] {
            learn_polling(Path::new(path));
            run_shell(&format!(
                "{AS_SERVICE_USER} gridtap baseline show {path}
                 if setpriv --reuid 65534 --regid 65534 --clear-groups cat {path} > /dev/null; then exit 1; fi"
            ));
        }
        assert_eq!(
            run_shell("stat -c '%U:%G %a' /etc/gridtap /var/log/gridtap"),
            "root:gridtap 2750\ngridtap:gridtap 750\n"
        );
        run_shell("dpkg --no-triggers --purge gridtap; test ! -e /usr/bin/gridtap; test -d /var/lib/gridtap");
        assert!(!run_shell("dpkg-statoverride --list || true").contains("gridtap"));
        run_shell(&format!("umount --lazy {work_directory}/layers"));
    });
}
