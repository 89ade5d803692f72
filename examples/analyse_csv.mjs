// Analyses a CSV file in a sandbox:
//   node examples/analyse_csv.mjs build/sandpit
import { connect } from "./connect.mjs";

const { call, close } = await connect();
const content = "region,amount\nnorth,120\nsouth,80\nnorth,45\n";
await call("write_file", { path: "sales.csv", content });
await call("run_code", { code: "import csv; rows = list(csv.DictReader(open('sales.csv')))" });

// The variable is still there in the next call.
const { result } = await call("run_code", { code: "sum(int(r['amount']) for r in rows)" });
console.log(`Total sales: ${result}`);

await call("kill", { delete_files: true });
await close();
