package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

const tenantsGroup, factoryEach = "tenants", "a factory for each"

func tenantKey(i int) types.NamespacedName {
	return types.NamespacedName{Namespace: fmt.Sprint("tenant-", i), Name: "site"}
}

// In a tenantsWork each of so many tenants reads the same ConfigMap.
func tenantsWork(name string, count int, contenders ...contender) work {
	w := settingsWork(name, nil)
	w.group, w.contenders = tenantsGroup, contenders
	w.want = func() string { return lines(count, func(int) string { return settingOf(configMapKey(0)) }) }
	return w
}

// A connector returns the context that a tenant reads with.
type connector func(context.Context, types.NamespacedName) context.Context

// readThrough returns the answers of the first so many tenants, once all have one.
func (l *loop) readThrough(t *trial, count int, connect connector) string {
	var answers sync.Map
	l.start(t.ctx, keysOf(count, tenantKey), func(ctx context.Context, key types.NamespacedName) (bool, error) {
		value, err := readSetting(connect(ctx, key), configMapKey(0))
		if err == nil {
			answers.Store(key, value)
		}
		return err == nil, nil // a cluster that hangs is unavailable in the end
	})()
	return lines(count, func(i int) string {
		value, _ := answers.LoadAndDelete(tenantKey(i))
		return value.(string)
	})
}

// identitiesWork gives each tenant a user of its own. They then rest for two of the
// intervals in which access is checked.
func identitiesWork(count int, recheck time.Duration) work {
	userOf := func(key types.NamespacedName) rest.ImpersonationConfig {
		return rest.ImpersonationConfig{UserName: key.Namespace, Groups: []string{"system:masters"}}
	}
	on := func(newConnector func(*trial) connector) func(*trial) string {
		return func(t *trial) (answer string) {
			stacks := stackBytes()
			t.meter(func() any {
				l := t.newLoop(duck.WithAccessRecheck(recheck))
				answer = l.readThrough(t, count, newConnector(t))
				return l
			})
			t.figures[perRef], t.figures[perStack] = t.figures[kept]/float64(count), (stackBytes()-stacks)/float64(count)
			t.traffic.impersonated.Store(0)
			time.Sleep(2 * recheck)
			t.figures[perMinute] = float64(t.traffic.impersonated.Load()) / float64(count) / (2 * recheck).Minutes()
			return answer
		}
	}
	return tenantsWork("identities", count,
		contender{ours, on(func(*trial) connector {
			return func(ctx context.Context, key types.NamespacedName) context.Context {
				return duck.WithImpersonation(ctx, userOf(key))
			}
		})},
		contender{factoryEach, on(func(t *trial) connector {
			factories := map[types.NamespacedName]*duck.InformerFactory{}
			for _, key := range keysOf(count, tenantKey) {
				config := rest.CopyConfig(t.config)
				config.Impersonate = userOf(key)
				factories[key] = must(duck.NewInformerFactory(t.ctx, config, duck.WithAccessRecheck(recheck)))
			}
			return func(ctx context.Context, key types.NamespacedName) context.Context {
				return duck.WithInformerFactory(ctx, factories[key])
			}
		})})
}

func stackBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.StackInuse)
}

// clustersWork gives each tenant a cluster of its own, which is a loopback proxy. Some more
// tenants come first, whose proxies never answer. In the end all stop reading.
func clustersWork(name string, healthy, hanging int) work {
	return tenantsWork(name, healthy, contender{ours, func(t *trial) (answer string) {
		var sockets atomic.Int64
		configs := map[types.NamespacedName]*rest.Config{}
		for i, key := range keysOf(healthy+hanging, tenantKey) {
			configs[key] = rest.CopyConfig(t.config)
			configs[key].Host = "https://" + forward(t, &sockets, i >= healthy)
		}
		connect := func(ctx context.Context, key types.NamespacedName) context.Context {
			return duck.WithCluster(ctx, key.Namespace, configs[key])
		}
		l := t.newLoop(duck.WithIdleGrace(time.Second))
		before := runtime.NumGoroutine()
		t.meter(func() any {
			for i := range hanging {
				l.queue.Add(tenantKey(healthy + i))
			}
			answer = l.readThrough(t, healthy, connect)
			return l
		})

		l.queue.ShutDownWithDrain()
		for key := range configs {
			l.tracker.Forget(key)
		}
		for start := time.Now(); time.Since(start) < time.Minute && (sockets.Load() > 0 || runtime.NumGoroutine() > before); {
			time.Sleep(100 * time.Millisecond)
		}
		t.figures[leftOver] = float64(int(sockets.Load()) + max(runtime.NumGoroutine()-before, 0))
		return answer
	}})
}

// forward returns the address of a proxy to the API server, which counts its open sockets.
func forward(t *trial, sockets *atomic.Int64, hang bool) string {
	listener := must(new(net.ListenConfig).Listen(t.ctx, "tcp", "127.0.0.1:0"))
	serve := func(client net.Conn) {
		defer sockets.Add(-1)
		defer client.Close()
		to := io.Discard
		if !hang {
			server := must(new(net.Dialer).DialContext(t.ctx, "tcp", must(url.Parse(t.config.Host)).Host))
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			to = server
		}
		_, _ = io.Copy(to, client)
	}
	go func() {
		for {
			client := must(listener.Accept())
			sockets.Add(1)
			go serve(client)
		}
	}()
	return listener.Addr().String()
}
