// Package testenv runs a real kube-apiserver and etcd on loopback, with RBAC
// on, for tests and for the programs under hack/ and test/.
//
// A test package shares one control plane:
//
//	var env *testenv.Env
//
//	func TestMain(m *testing.M) { os.Exit(testenv.Main(m, &env)) }
//
// A program gets a [TB] from [Run], and uses the same helpers:
//
//	func main() {
//		os.Exit(testenv.Run(func(t testenv.TB) {
//			env := testenv.New(t)
//			...
//		}))
//	}
//
// No kubeconfig is ever read, so no other cluster can be reached. Processes and
// files are gone once the program is, however it ended. Until
// [Env.StartControllerManager], nothing collects garbage, empties a deleted
// namespace or aggregates ClusterRoles. The package needs a Unix system.
package testenv
