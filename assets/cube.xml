<!-- The benchmark's cube: 7 cm, 108 g, one colour to a face. -->
<mujoco model="cube">
  <default>
    <default class="face">
      <geom type="box" mass="0" contype="0" conaffinity="0"/>
    </default>
  </default>

  <worldbody>
    <body name="object">
      <freejoint name="object"/>
      <geom name="object" type="box" size="0.035 0.035 0.035" mass="0.108" friction="0.6 0.005 0.0001" rgba="0.95 0.95 0.95 1"/>
      <geom class="face" size="0.0003 0.031 0.031" pos="0.035 0 0" rgba="0.85 0.2 0.2 1"/>
      <geom class="face" size="0.0003 0.031 0.031" pos="-0.035 0 0" rgba="0.95 0.55 0.1 1"/>
      <geom class="face" size="0.031 0.0003 0.031" pos="0 0.035 0" rgba="0.15 0.6 0.3 1"/>
      <geom class="face" size="0.031 0.0003 0.031" pos="0 -0.035 0" rgba="0.15 0.4 0.85 1"/>
      <geom class="face" size="0.031 0.031 0.0003" pos="0 0 0.035" rgba="0.95 0.85 0.2 1"/>
      <geom class="face" size="0.031 0.031 0.0003" pos="0 0 -0.035" rgba="0.6 0.3 0.75 1"/>
    </body>
  </worldbody>
</mujoco>
