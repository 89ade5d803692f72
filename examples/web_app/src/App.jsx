import { useState } from "react";

export default function App() {
  const [name, setName] = useState("");
  const [count, setCount] = useState(0);
  return (
    <main>
      <h1>Counter</h1>
      <label>
        Name <input value={name} onChange={(event) => setName(event.target.value)} />
      </label>
      <button onClick={() => setCount(count + 1)}>Add one</button>
      <p>
        {name} has {count}
      </p>
    </main>
  );
}
